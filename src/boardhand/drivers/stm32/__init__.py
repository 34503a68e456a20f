"""STM32 chips through the system bootloader in their ROM, by UART or USB DFU."""

from boardhand.drivers.stm32.driver import Stm32Driver

__all__ = ["Stm32Driver"]
