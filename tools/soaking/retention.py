"""Rows that are kept on purpose have to go in the end. This has the time pass for them."""

from collections.abc import Iterable

from harness import Stack

# Longer than any retention's default, of which the audit log's is the longest.
AGE = "interval '401 days'"
# Each removes old rows as it starts.
SWEEPERS = ("api", "scheduler", "broker")


def age_rows(stack: Stack, tables: Iterable[str]) -> None:
    """Moves each of their times back. Triggers would take that for a change of state."""
    for table in tables:
        columns = stack.sql(
            "SELECT column_name FROM information_schema.columns"
            f" WHERE table_name = '{table}' AND data_type = 'timestamp with time zone'"
        )
        if changes := ", ".join(f"{name} = {name} - {AGE}" for (name,) in columns):
            stack.sql(
                f"BEGIN; ALTER TABLE {table} DISABLE TRIGGER USER; UPDATE {table} SET {changes};"
                f" ALTER TABLE {table} ENABLE TRIGGER USER; COMMIT"
            )
