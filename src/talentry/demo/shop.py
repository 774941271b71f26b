"""The shop's database. It does what it is told: the procedure is the Talents' business."""

import re
import sqlite3
import threading
from dataclasses import dataclass
from decimal import Decimal
from importlib.resources import files
from typing import Any

from talentry.errors import ToolError
from talentry.guided.english import STOP_WORDS

_MAX_SEARCH_WORDS = 64


@dataclass(frozen=True)
class Order:
    order_id: str
    item: str
    status: str
    total: Decimal
    refunded: Decimal | None
    tracking: str | None


@dataclass(frozen=True)
class Ticket:
    ticket_id: str
    summary: str
    status: str


class Shop:
    """A fresh SQLite database in memory, with a few orders, tickets and help articles."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.executescript((files("talentry.demo") / "shop.sql").read_text(encoding="utf-8"))
        self._lock = threading.Lock()

    def close(self) -> None:
        self._db.close()

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._lock, self._db:
            return self._db.execute(sql, parameters).fetchall()

    def order(self, order_id: str) -> Order:
        rows = self.query(
            "SELECT item, status, total_cents, (SELECT sum(cents) FROM refunds WHERE order_id = o.order_id), tracking"
            " FROM orders o WHERE order_id = ?",
            order_id,
        )
        if not rows:
            raise ToolError(f"There is no order {order_id}.")
        item, status, total, refunded, tracking = rows[0]
        return Order(order_id, item, status, _dollars(total), refunded and _dollars(refunded), tracking)

    def cancel(self, order_id: str) -> None:
        self.query("UPDATE orders SET status = 'cancelled' WHERE order_id = ?", order_id)

    def refund(self, order_id: str, amount: Decimal, idempotency_key: str) -> None:
        self.query("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", idempotency_key, order_id, int(amount * 100))

    def ticket(self, ticket_id: str) -> Ticket:
        rows = self.query("SELECT summary, status FROM tickets WHERE 'T-' || number = ?", ticket_id)
        if not rows:
            raise ToolError(f"There is no ticket {ticket_id}.")
        return Ticket(ticket_id, *rows[0])

    def open_ticket(self, summary: str, diagnosis: str | None = None) -> str:
        [(number,)] = self.query("INSERT INTO tickets VALUES (NULL, ?, 'open', ?) RETURNING number", summary, diagnosis)
        return f"T-{number}"

    def best_article(self, text: str) -> tuple[str, str] | None:
        """Return the title and body of the help article that best matches the text."""
        words = [word for word in re.findall(r"[^\W_]{2,}", text.lower()) if word not in STOP_WORDS]
        # Quoted one by one, so that nothing in the text is read as FTS syntax.
        match = " OR ".join(f'"{word}"' for word in words[:_MAX_SEARCH_WORDS]) or '""'
        rows = self.query(
            "SELECT title, body FROM articles WHERE articles MATCH ? ORDER BY bm25(articles, 0, 3, 1, 3) LIMIT 1",
            match,
        )
        return rows[0] if rows else None


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
