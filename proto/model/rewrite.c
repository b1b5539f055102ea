/* Fitted values go into the model's own text, so that its comments and layout survive. */
#include "proto/model/document.h"
#include "proto/model/spec_yaml.h"
#include "proto/text/number.h"

/* libyaml counts characters, and not the byte-order mark. */
static size_t byte_offset(const uint8_t *text, size_t size, size_t characters)
{
    size_t at = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (; characters && at < size; characters--)
        do
            at++;
        while (at < size && (text[at] & 0xc0) == 0x80);
    return at;
}

static bool replace_values(document *doc, const filterd_spec *spec, const uint8_t *text,
                           size_t size, const double *values, filterd_bytes *out)
{
    const yaml_node_t *params =
        document_find(doc, yaml_document_get_root_node(&doc->tree), "params");
    size_t copied = 0;
    for (size_t i = 0; i < spec->param_count; i++) {
        if (values[i] == spec->params[i].value)
            continue;
        const yaml_node_t *node = document_value(doc, params, i);
        if (node->type == YAML_MAPPING_NODE)
            node = document_find(doc, node, "value");
        size_t start = byte_offset(text, size, node->start_mark.index);
        size_t end = byte_offset(text, size, node->end_mark.index);
        bool shared = node->start_mark.index < document_key(doc, params, i)->start_mark.index;
        if (shared || start < copied || text[start] == '&' ||
            !memmem(text + start, end - start, node->data.scalar.value, node->data.scalar.length))
            return filterd_fail(doc->error, spec->params[i].name.line,
                                "params.%s: to take a fitted value, it must be written out in "
                                "UTF-8, with no anchor or alias",
                                spec->params[i].name.text);
        char number[FILTERD_NUMBER_SIZE];
        filterd_bytes_append(out, text + copied, start - copied);
        filterd_bytes_append(out, number, filterd_number_format(values[i], number));
        copied = end;
    }
    filterd_bytes_append(out, text + copied, size - copied);
    return !out->failed || filterd_fail(doc->error, 0, "out of memory");
}

bool filterd_spec_rewrite(const filterd_spec *spec, const void *text, size_t size,
                          const double *values, filterd_bytes *out, filterd_error *error)
{
    document doc;
    if (!document_open(&doc, text, size, NULL, error))
        return false;
    bool ok = replace_values(&doc, spec, text, size, values, out);
    document_close(&doc);
    return ok;
}
