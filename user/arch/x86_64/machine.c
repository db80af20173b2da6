#include "arch/machine.h"

#include <elf.h>

#include "base/cursor.h"

const uint16_t machine_number = EM_X86_64;

const char *const machine_translators[] = {
    "*-amd64-linux", /* valgrind's tools */
    "*/qemu-x86_64", "*/qemu-x86_64-static", "*/libdynamorio.so", NULL,
};

/* Zeros, int3, and nops of every length. */
bool machine_may_be_padding(uint8_t byte)
{
    static const uint8_t padding[] = {0x00, 0xcc, 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x40, 0x44, 0x80, 0x84};
    return memchr(padding, byte, sizeof padding);
}

struct relocation_kind machine_relocation_kind(uint32_t type)
{
    switch (type) {
    case R_X86_64_64:
        return (struct relocation_kind){.size = 8};
    case R_X86_64_32:
    case R_X86_64_32S:
        return (struct relocation_kind){.size = 4};
    case R_X86_64_PC64:
        return (struct relocation_kind){.size = 8, .is_relative = true};
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
        return (struct relocation_kind){.size = 4, .is_relative = true};
    default:
        return (struct relocation_kind){0};
    }
}

bool machine_is_got_relocation(uint32_t type)
{
    return type == R_X86_64_GLOB_DAT;
}

static bool skip(struct cursor *code, const char *bytes)
{
    size_t size = strlen(bytes);
    return code->left >= size && memcmp(code->at, bytes, size) == 0 && cursor_take(code, size);
}

bool machine_stub_slot(const uint8_t *code, size_t size, uint64_t address, uint64_t *slot)
{
    static const char endbr64[] = "\xf3\x0f\x1e\xfa", bnd[] = "\xf2", load_r11[] = "\x41\xbb",
                      jump_through_rip[] = "\xff\x25";
    struct cursor cursor = cursor_over(code, size);
    skip(&cursor, endbr64);
    skip(&cursor, bnd);
    /* mold's stubs first load their number. */
    if (skip(&cursor, load_r11))
        cursor_u32(&cursor);
    if (!skip(&cursor, jump_through_rip))
        return false;
    int32_t displacement = cursor_u32(&cursor);
    *slot = address + (size - cursor.left) + displacement;
    return !cursor.failed;
}
