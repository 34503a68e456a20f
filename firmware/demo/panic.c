/* The app's description and its crash report, both in ESP-IDF's format so that the usual tools read them. */
#include "board.h"

#define CSR(name) ({ uint32_t value; __asm__ volatile("csrr %0, " name : "=r"(value)); value; })
#define STACK_ROWS 8
#define SP 2

__attribute__((section(".flash.appdesc"))) const volatile struct {
    uint32_t magic, secure_version, reserved[2];
    char version[32], project[32], time[16], date[16], idf_version[32];
    uint8_t elf_sha256[32]; /* Filled in when the ELF becomes an image. */
    uint32_t unused[20];
} description = {.magic = 0xabcd5432, .version = VERSION, .project = "demo", .idf_version = "bare-metal"};

static const char names[][9] = {
    "MEPC    ", "RA      ", "SP      ", "GP      ", "TP      ", "T0      ", "T1      ", "T2      ",
    "S0/FP   ", "S1      ", "A0      ", "A1      ", "A2      ", "A3      ", "A4      ", "A5      ",
    "A6      ", "A7      ", "S2      ", "S3      ", "S4      ", "S5      ", "S6      ", "S7      ",
    "S8      ", "S9      ", "S10     ", "S11     ", "T3      ", "T4      ", "T5      ", "T6      ",
    "MSTATUS ", "MTVEC   ", "MCAUSE  ", "MTVAL   ", "MHARTID ",
};

static const char *const causes[] = {
    "Instruction address misaligned", "Instruction access fault", "Illegal instruction", "Breakpoint",
    "Load address misaligned", "Load access fault", "Store address misaligned", "Store access fault",
};

static void print_register(unsigned index, uint32_t value) {
    print(names[index]);
    print(": 0x");
    print_hex(value, 8);
    print(index % 4 == 3 ? "  \n" : "  ");
}

static void print_stack(const uint32_t *word) {
    for (int row = 0; row < STACK_ROWS; row++) {
        print_hex((uint32_t)word, 8);
        print(":");
        for (int column = 0; column < 8; column++) {
            print(" 0x");
            print_hex(*word++, 8);
        }
        print("\n");
    }
}

/* `registers` holds x1 to x31 as they were at the trap. */
void panic(const uint32_t *registers) {
    uint32_t cause = CSR("mcause");
    print("Guru Meditation Error: Core  0 panic'ed (");
    print(cause < sizeof causes / sizeof *causes ? causes[cause] : "Unknown reason");
    print("). Exception was unhandled.\n\nCore  0 register dump:\n");
    print_register(0, CSR("mepc"));
    for (unsigned index = 1; index < 32; index++) print_register(index, registers[index]);
    print_register(32, CSR("mstatus"));
    print_register(33, CSR("mtvec"));
    print_register(34, cause);
    print_register(35, CSR("mtval"));
    print_register(36, CSR("mhartid"));
    print("\n\nStack memory:\n");
    print_stack((const uint32_t *)registers[SP]);
    print("\n\n\nELF file SHA256: ");
    for (int index = 0; index < 8; index++) print_hex(description.elf_sha256[index], 2);
    print("\n\nRebooting...\n");
    restart();
}
