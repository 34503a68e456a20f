"""Cortex-M fault status registers: Armv7-M Architecture Reference Manual B3.2.15 to B3.2.18.

STKOF is from Armv8-M.
"""

from boardhand.diagnosis.model import NULL_LIMIT

_MMFAR_VALID = 1 << 7
_BFAR_VALID = 1 << 15

# By CFSR bit. Stack faults come first, since they bring others with them.
_CFSR = {
    20: "stack overflow: the stack pointer passed its limit (STKOF)",
    4: "probably a stack overflow: the MPU refused to stack an exception (MSTKERR)",
    12: "probably a stack overflow: a bus error while stacking an exception (STKERR)",
    3: "a corrupt stack pointer: the MPU refused the return from an exception (MUNSTKERR)",
    11: "a corrupt stack pointer: a bus error on return from an exception (UNSTKERR)",
    0: "a jump to memory that may not be executed (IACCVIOL)",
    1: "a data access that the MPU forbids{mmfar} (DACCVIOL)",
    5: "the MPU refused to save the floating-point state (MLSPERR)",
    8: "a bus error while fetching an instruction (IBUSERR)",
    9: "a bus error on a data access{bfar} (PRECISERR)",
    10: "a bus error on a write, a little before the reported address (IMPRECISERR)",
    13: "a bus error while saving the floating-point state (LSPERR)",
    16: "an undefined instruction (UNDEFINSTR)",
    17: "a jump to an even address, often a null or corrupt function pointer (INVSTATE)",
    18: "an invalid return from an exception (INVPC)",
    19: "use of the FPU or another coprocessor that is off or absent (NOCP)",
    24: "an unaligned memory access (UNALIGNED)",
    25: "division by zero (DIVBYZERO)",
}
_HFSR = {
    1: "the vector table could not be read (VECTTBL)",
    31: "a breakpoint with no debugger attached (DEBUGEVT)",
}


def describe_cortex_m_fault(cfsr: int, hfsr: int, mmfar: int | None, bfar: int | None) -> str:
    """The faults that these registers record, in plain words."""
    places = {
        "mmfar": _place(mmfar if cfsr & _MMFAR_VALID else None),
        "bfar": _place(bfar if cfsr & _BFAR_VALID else None),
    }
    faults = [words.format_map(places) for bit, words in _CFSR.items() if cfsr >> bit & 1]
    faults += [words for bit, words in _HFSR.items() if hfsr >> bit & 1]
    text = "; ".join(faults) or "a hard fault whose cause the core did not record"
    return text[0].upper() + text[1:]


def _place(address: int | None) -> str:
    if address is None:
        return ""
    return f" at {address:#010x}" + (", a null pointer" if address < NULL_LIMIT else "")
