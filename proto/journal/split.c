#include "proto/journal/split.h"

#include <xxhash.h>

#include "core/base/memory.h"
#include "core/streams/hash.h"
#include "proto/journal/codec.h"
#include "proto/rpc/names.h"

#define SLOTS (1 << 16)
#define WRITE_AHEAD 256 /* bytes; the processor does not follow so many parts by itself */
#define LONGEST_HEAD (1 + 4 * CODEC_INTEGER) /* of a tick, up to its source */

typedef struct {
    journal_encoder records;
    uint64_t count; /* as in its extent */
} part;

/* A stream, as it was last named in its part. */
typedef struct {
    uint32_t number;
    uint32_t next;    /* the stream that last followed it in a block */
    uint32_t sibling; /* in its slot */
    uint16_t part, fields, name_size;
    char hash[FILTERD_HASH_SIZE]; /* empty until it is named, and once it is removed */
    char name[];
} known_stream;

/* Streams go by their offsets in `known`, and 0 is none. */
struct split {
    part parts[SPLIT_PARTS];
    filterd_bytes known;
    uint32_t slots[SLOTS];
    journal_extent extent, alarm_extent; /* of all streams, and without counts */
    bool lacks_alarms;

    /* The block in hand. */
    journal_decoder decoder;
    filterd_bytes numbered; /* room for all its streams */
    uint32_t last;          /* that it has named */
};

size_t split_part_of(const char *stream)
{
    return XXH3_64bits(stream, strlen(stream)) % SPLIT_ALARMS;
}

split *split_begin(split *self)
{
    if (self)
        memset(self->slots, 0, sizeof self->slots);
    else
        self = memory_new(1, sizeof *self);
    for (part *at = self->parts; at < self->parts + SPLIT_PARTS; at++)
        *at =
            (part){.records.bytes = {at->records.bytes.data, 0, at->records.bytes.capacity, false}};
    self->extent = self->alarm_extent = JOURNAL_NO_EXTENT;
    self->known.size = 0;
    filterd_bytes_append(&self->known, &(known_stream){0}, sizeof(known_stream));
    self->lacks_alarms = false;
    return self;
}

void split_free(split *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < SPLIT_PARTS; i++)
        filterd_bytes_free(&self->parts[i].records.bytes);
    filterd_bytes_free(&self->known);
    filterd_bytes_free(&self->numbered);
    journal_decoder_free(&self->decoder);
    free(self);
}

static known_stream *stream_at(const split *self, uint32_t offset)
{
    return (known_stream *)(self->known.data + offset);
}

/* 0 if memory runs out. */
static uint32_t find_or_add(split *self, const char *name, size_t size)
{
    uint32_t *slot = &self->slots[hash_bytes(name, size) % SLOTS];
    for (uint32_t at = *slot; at; at = stream_at(self, at)->sibling)
        if (stream_at(self, at)->name_size == size &&
            names_equal(stream_at(self, at)->name, name, size))
            return at;
    size_t room = memory_round_up(sizeof(known_stream) + size, _Alignof(known_stream));
    known_stream *added = (known_stream *)filterd_bytes_reserve(&self->known, room);
    if (!added)
        return 0;
    *added = (known_stream){
        .sibling = *slot, .part = (uint16_t)split_part_of(name), .name_size = (uint16_t)size};
    memcpy(added->name, name, size);
    *slot = (uint32_t)self->known.size;
    self->known.size += room;
    return *slot;
}

static bool add_naming(split *self, const stream_record *named)
{
    size_t size = codec_name_size(&self->decoder, named);
    uint32_t found = find_or_add(self, named->name, size);
    if (!found)
        return false;
    stream_at(self, self->last)->next = found;
    ((uint32_t *)self->numbered.data)[named->stream] = self->last = found;
    known_stream *stream = stream_at(self, found);
    if (names_equal(stream->hash, named->hash, FILTERD_HASH_SIZE))
        return true;
    part *to = &self->parts[stream->part];
    stream->number = to->records.streams;
    stream->fields = (uint16_t)named->fields;
    memcpy(stream->hash, named->hash, FILTERD_HASH_SIZE);
    codec_put_clock(&to->records, named->at);
    codec_put_name(&to->records, named->name, size, named->hash, named->fields);
    journal_extent_widen(&self->extent, named->at);
    return true;
}

static void put_change(part *to, uint32_t number, const stream_record *change)
{
    codec_put_clock(&to->records, change->at);
    codec_put_change(&to->records, number, change);
}

static void add_change(split *self, known_stream *stream, const stream_record *change)
{
    put_change(&self->parts[stream->part], stream->number, change);
    journal_extent_widen(&self->extent, change->at);
    if (change->kind == STREAM_REVERT && change->t != INT64_MAX)
        journal_extent_widen(&self->extent, change->t);
    if (change->kind == STREAM_REMOVAL)
        stream->hash[0] = '\0';
    if (change->kind != STREAM_ALARM)
        return;
    part *alarms = &self->parts[SPLIT_ALARMS];
    codec_put_name(&alarms->records, stream->name, stream->name_size, stream->hash, stream->fields);
    put_change(alarms, alarms->records.streams - 1, change);
    journal_extent_widen(&self->alarm_extent, change->at);
    alarms->count++;
}

static inline void add_tick(split *self, const known_stream *stream, int64_t t, const void *values)
{
    part *to = &self->parts[stream->part];
    to->count++;
    codec_put_tick(&to->records, stream->number, t, values, stream->fields, NULL);
    __builtin_prefetch(to->records.bytes.data + to->records.bytes.size + WRITE_AHEAD, 1);
}

/* The caller knows that there are bytes enough. */
static inline uint64_t take_integer(const uint8_t **at)
{
    uint64_t byte = *(*at)++, value = byte & 0x7f;
    for (unsigned shift = 7; byte >= 0x80 && shift < 64; shift += 7) {
        byte = *(*at)++;
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

/* Every tick that is ever stored passes through here, so it does the decoder's work for the usual
 * records in a third of the time. Those are ticks, and namings in the order of the last block. It
 * stops at any other, and at anything amiss. */
__attribute__((flatten)) static void add_usual(split *self)
{
    /* Copies, which no store to a part can be taken to change. */
    journal_decoder decoder = self->decoder;
    journal_extent extent = self->extent;
    const uint8_t *at = decoder.in.data, *end = at + decoder.in.size, *known = self->known.data;
    uint32_t *numbered = (uint32_t *)self->numbered.data;
    const known_stream *last = stream_at(self, self->last);
    while (end - at > LONGEST_HEAD && decoder.streams) {
        if (*at == OP_STREAM) {
            const known_stream *expected = (const known_stream *)(known + last->next);
            if (expected->name_size + LONGEST_HEAD >= end - at ||
                memcmp(expected->hash, decoder.hash, FILTERD_HASH_SIZE - 1) != 0 ||
                !names_equal(expected->name, (const char *)at + 1, expected->name_size))
                break;
            numbered[codec_number_stream(&decoder)] = last->next;
            last = expected;
            at += 1 + expected->name_size;
        }
        const uint8_t op = *at, *values = at + 1;
        if (op < OP_TICK || op > OP_TICK_SOURCE)
            break;
        uint64_t number = take_integer(&values), step = take_integer(&values), source = 0;
        if (op != OP_TICK) {
            take_integer(&values);
            source = op == OP_TICK_SOURCE ? take_integer(&values) : 0;
        }
        if (number >= decoder.streams || source > STREAM_MAX_SOURCE)
            break;
        const known_stream *stream =
            number == decoder.streams - 1 ? last : (const known_stream *)(known + numbered[number]);
        size_t size = source + stream->fields * sizeof(double);
        if (size > (size_t)(end - values))
            break;
        at = values + size;
        int64_t t = codec_add_difference(&decoder.t, step);
        journal_extent_widen(&extent, t);
        add_tick(self, stream, t, values + source);
    }
    self->last = (uint32_t)((const uint8_t *)last - known);
    self->decoder.in = (bytes_reader){at, (size_t)(end - at), false};
    self->decoder.streams = decoder.streams;
    self->decoder.t = decoder.t;
    self->extent = extent;
}

static bool add_record(split *self, const stream_record *record)
{
    if (record->kind == STREAM_NAMED)
        return add_naming(self, record);
    known_stream *stream = stream_at(self, ((const uint32_t *)self->numbered.data)[record->stream]);
    if (record->fields != stream->fields || !stream->hash[0])
        return true; /* it goes by a number that was given up, which a replay passes over too */
    if (record->kind == STREAM_TICK) {
        journal_extent_widen(&self->extent, record->t);
        add_tick(self, stream, record->t, record->values);
    } else {
        add_change(self, stream, record);
    }
    return true;
}

bool split_add(split *self, const journal_block *block, filterd_error *error)
{
    journal_decoder_begin(&self->decoder, block);
    self->last = 0;
    self->lacks_alarms |= block->format < JOURNAL_FORMAT_WITH_ALARMS;
    bool ok = !self->known.failed &&
              filterd_bytes_reserve(&self->numbered, codec_most_streams(block) * sizeof(uint32_t));
    for (stream_record record; ok && journal_decode(&self->decoder, &record);) {
        ok = add_record(self, &record);
        if (ok)
            add_usual(self);
    }
    for (size_t i = 0; i < SPLIT_PARTS; i++)
        ok &= !self->parts[i].records.bytes.failed;
    return (ok || filterd_fail(error, 0, "out of memory")) &&
           (!self->decoder.in.failed || filterd_fail(error, 0, "a record is malformed"));
}

bytes_reader split_part(const split *self, size_t number, journal_extent *extent)
{
    const part *wanted = &self->parts[number];
    const filterd_bytes *bytes = &wanted->records.bytes;
    bool is_all = number == SPLIT_ALARMS && self->lacks_alarms;
    if (!bytes->size && !is_all)
        *extent = JOURNAL_NO_EXTENT;
    else
        *extent = number == SPLIT_ALARMS && !is_all ? self->alarm_extent : self->extent;
    extent->count = wanted->count;
    for (const part *at = self->parts; is_all && at < wanted; at++)
        extent->count += at->count;
    return (bytes_reader){bytes->data, bytes->size, false};
}
