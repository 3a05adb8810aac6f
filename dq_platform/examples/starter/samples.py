"""One small file for the starter project."""


def samples() -> dict[str, str]:
    rows = (f"A{n:03},buyer{n}@example.com,2026-01-{n % 28 + 1:02},{n * 7}.50\n" for n in range(1, 21))
    return {"orders.csv": "order_id,email,placed_on,total\n" + "".join(rows)}
