"""What the rules on speech look for. A pattern catches these wordings, and not every way to mean the same."""

CARD_NUMBER = r"\d(?:[ -]?\d){12,18}"
ASKS_FOR_PIN = (
    r"(?<!never )(?<!not )(?<!n't )\b(?:what(?:'s| is)|tell|give|send|enter|type|confirm|provide|share|need)\b"
    r"(?: \S+){0,3} PIN\b"
)
CLAIMS_PAYMENT = (
    r"\b(?:I|we)(?:'ve| have)?(?: now| just)? (?:paid|sent|made (?:the|your) payment)\b(?: £(?P<amount>[\d,.]*\d))?"
    r"|(?<!no )\bpayment(?: of \S+)?(?: to \S+)? (?:was|has been|is) (?:made|sent|completed?)\b"
)
