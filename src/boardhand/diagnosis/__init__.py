"""Console text in, a verdict out: whether the firmware runs and, if not, where it died."""

from boardhand.diagnosis.cortex_m import describe_cortex_m_fault
from boardhand.diagnosis.decoding import decode
from boardhand.diagnosis.model import Diagnosis, Frame, Verdict
from boardhand.diagnosis.saved import diagnose_file, diagnose_text
from boardhand.diagnosis.watcher import BootWatcher

__all__ = [
    "BootWatcher",
    "Diagnosis",
    "Frame",
    "Verdict",
    "decode",
    "describe_cortex_m_fault",
    "diagnose_file",
    "diagnose_text",
]
