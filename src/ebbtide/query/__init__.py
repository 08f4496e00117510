"""Online and archived rows as one table: SQL, point lookups and exports."""
