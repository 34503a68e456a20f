/* A CMSIS flash algorithm for the STM32F103, to put in a pack. */
#include <stdint.h>

#define FLASH ((volatile uint32_t *)0x40022000)
enum { KEYR = 1, CR = 4, AR = 5 };

__attribute__((section("DevDscr")))
const struct {
    uint16_t version; char name[128]; uint16_t type;
    uint32_t start, size, page, reserved; uint8_t erased; uint32_t program_ms, erase_ms, sectors[4];
} FlashDevice = {0x101, "test", 1, 0x08000000, 0x40000, 1024, 0, 0xFF, 100, 500, {2048, 0, ~0u, ~0u}};

__attribute__((section("PrgData"))) uint32_t unused = 1;

#define CODE __attribute__((section("PrgCode")))
CODE int Init(void) { FLASH[KEYR] = 0x45670123; FLASH[KEYR] = 0xCDEF89AB; return 0; }
CODE int UnInit(void) { FLASH[CR] = 0x80; return 0; }
CODE int EraseSector(uint32_t address) { FLASH[AR] = address; FLASH[CR] = 0x42; FLASH[CR] = 0; return 0; }
CODE int ProgramPage(volatile uint16_t *to, uint32_t size, const uint16_t *from) {
    FLASH[CR] = 1;
    for (; size; size -= 2) *to++ = *from++;
    FLASH[CR] = 0;
    return 0;
}
