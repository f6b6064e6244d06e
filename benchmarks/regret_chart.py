"""The regret benchmark's result as an SVG: a row for each strategy, and a dot for each model."""

import math
from html import escape
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 130, 170, 44, 38
TICKS = (0.9, 1, 1.1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100)


def chart(report: dict[str, Any]) -> str:
    totals = report["totals"]
    top = next((tick for tick in TICKS if tick >= max(1.25, *(each["worst"] for each in totals.values()))), TICKS[-1])
    bottom = TOP + ROW * len(totals)

    def x(ratio: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * math.log(min(max(ratio, 0.9), top) / 0.9) / math.log(top / 0.9), 1)

    parts = [
        '<text x="12" y="22" font-weight="bold">Time a call over the best candidate\'s (dots: models; bar: mean)</text>'
    ]
    for tick in (tick for tick in TICKS if tick <= top):
        parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{"#555" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle" fill="#555">{tick:g}</text>')
    for row, (name, total) in enumerate(totals.items()):
        y = TOP + ROW * row + ROW // 2
        parts.append(f'<text x="12" y="{y + 4}">{escape(name)}</text>')
        for index, model in enumerate(report["models"]):
            if regret := model["strategies"][name].get("regret"):
                spread = y + (index % 7 - 3) * 3.5
                parts.append(f'<circle cx="{x(regret)}" cy="{spread}" r="3.5" fill="#0072b2" opacity=".55"/>')
        parts.append(f'<path d="M{x(total["regret"])} {y - 15}v30" stroke="#d55e00" stroke-width="3"/>')
        problems = "".join(
            f", {total[key]} {word}" for key, word in (("fails", "fail"), ("wrong", "wrong")) if total[key]
        )
        parts.append(f'<text x="{WIDTH - RIGHT + 16}" y="{y + 4}">{total["regret"]:.2f}{problems}</text>')
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" {font}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
