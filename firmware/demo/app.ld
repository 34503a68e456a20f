/* Constants are mapped from flash, the description first; code and variables are loaded into RAM. */
ENTRY(_start)

MEMORY {
    flash (r) : ORIGIN = 0x3c000020, LENGTH = 32K
    iram (rx) : ORIGIN = 0x40380000, LENGTH = 32K
    dram (rw) : ORIGIN = 0x3fc90000, LENGTH = 32K
}

SECTIONS {
    .flash.appdesc : { KEEP(*(.flash.appdesc)) } > flash
    .flash.rodata : { *(.rodata* .srodata*) . = ALIGN(4); } > flash
    .iram0.text : { *(.text.start) *(.text*) . = ALIGN(4); } > iram
    .dram0.data : { *(.data* .sdata*) . = ALIGN(4); } > dram
    .dram0.bss (NOLOAD) : { _bss_start = .; *(.bss* .sbss*) . = ALIGN(4); _bss_end = .; } > dram
    _stack_top = ORIGIN(dram) + LENGTH(dram);
}
