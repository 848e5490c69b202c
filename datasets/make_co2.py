"""Write the bundled CO2 record from statsmodels' copy: `pip install statsmodels`, then run this file."""

from pathlib import Path

from statsmodels.datasets import co2

table = co2.load_pandas().data.dropna().rename_axis("date")
table.to_csv(Path(__file__).parents[1] / "latentdyn" / "datasets" / "co2.csv", lineterminator="\n")
