/* The first bytes of MessagePack values, for the two hot paths that bypass msgpack-c. */
#pragma once

enum {
    CODE_FIXMAP = 0x80,
    CODE_FIXARRAY = 0x90,
    CODE_FIXSTR = 0xa0,
    CODE_NIL = 0xc0,
    CODE_FLOAT64 = 0xcb,
    CODE_UINT8 = 0xcc, /* then 16, 32 and 64 bits, and the same four signed */
    CODE_UINT32 = 0xce,
    CODE_UINT64 = 0xcf,
    CODE_INT8 = 0xd0,
    CODE_INT64 = 0xd3,
    CODE_STR8 = 0xd9,
    CODE_STR32 = 0xdb,
    CODE_NEGATIVE = 0xe0
};
