"""Draw the README's figure: DRAM bandwidth by source on the headline run."""

from pathlib import Path

import archmodel

FIGURE = Path(__file__).parents[1] / "docs" / "bandwidth.png"

if __name__ == "__main__":
    result = archmodel.replay("fc2_8way.h5", schemes=["serial", "t3-mca"])
    archmodel.report(result, FIGURE, figures=["bandwidth"])
    print(f"wrote {FIGURE}")
