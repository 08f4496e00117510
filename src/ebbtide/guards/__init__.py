"""May this row be destroyed, or brought back, and may it happen now?"""
