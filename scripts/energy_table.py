"""Print the table of docs/reference/energy.md: every scheme's energy on the shipped trace."""

import archmodel

result = archmodel.replay("fc2_8way.h5", schemes="all")
times_us = result.summary.set_index("scheme")["time_us"]
millijoules = result.energy.pivot_table("energy_uj", "scheme", "component", sort=False) / 1000
totals = millijoules.sum(axis=1)
for scheme, own in millijoules.iterrows():
    parts = [
        own["dram_read"] + own["dram_write"],
        own["dram_activate"],
        own["dram_refresh"] + own["dram_background"],
        own["cache"],
        own["links"],
    ]
    update = own["dram_update"]
    cells = [
        f"`{scheme}`",
        f"{times_us[scheme]:,.0f}",
        *(f"{part:.1f}" for part in parts),
        f"{update:.1f} ({update / totals[scheme]:.0%})" if update else "-",
        f"{totals[scheme]:.1f}",
        f"{totals[scheme] / totals['serial'] - 1:+.0%}",
    ]
    print(f"| {' | '.join(cells)} |")
