from tests.faults.killing import killer

__all__ = ["killer"]
