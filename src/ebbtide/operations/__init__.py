"""Watching Ebbtide from outside: health, metrics, the webhook and the auditor's report."""
