/* The virtual board chooses and loads the app itself. It only needs a sound image where a bootloader goes. */
    .global _start
_start:
    wfi
    j _start
