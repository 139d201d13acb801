"""The drain comparison as an SVG bar chart."""

from html import escape

from benchmarks.contenders import QUEUETY
from benchmarks.model import RATE, Medians
from benchmarks.scenarios.peers import DRAIN

WIDTH, TOP, ROW = 720, 48, 32
BAR_LEFT, LONGEST_BAR, BAR_HEIGHT = 250, 400, 22
OURS, PEERS = "#336791", "#b4bcc4"


def drain_chart(medians: Medians) -> str:
    rates = {trial: medians[trial][RATE] for trial in DRAIN.trials if trial in medians}
    height = TOP + ROW * len(rates) + 8
    title = "No-op jobs finished a second by one worker process"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="16" y="28" font-size="15" font-weight="600">{title}</text>',
    ]
    for row, trial in enumerate(sorted(rates, key=rates.__getitem__, reverse=True)):
        top, length = TOP + ROW * row, LONGEST_BAR * rates[trial] / max(rates.values())
        label = escape(trial.name.removeprefix("drain: "))
        colour = OURS if trial.contender is QUEUETY else PEERS
        lines += [
            f'<text x="{BAR_LEFT - 10}" y="{top + 16}" text-anchor="end">{label}</text>',
            f'<rect x="{BAR_LEFT}" y="{top}" width="{length:.1f}" height="{BAR_HEIGHT}" '
            f'rx="2" fill="{colour}"/>',
            f'<text x="{BAR_LEFT + length + 8:.1f}" y="{top + 16}">{rates[trial]:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
