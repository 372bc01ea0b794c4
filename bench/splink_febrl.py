"""Splink on febrl.csv, with the same blocks and fields as Towpath, and weights that it learns without labels."""

import pandas
import splink.comparison_library as compare
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

BLOCKS = [["soc_sec_id"], ["date_of_birth"], ["postcode"], ["given_name", "surname"], ["address_1"], ["suburb"]]

settings = SettingsCreator(
    link_type="dedupe_only",
    unique_id_column_name="rec_id",
    blocking_rules_to_generate_predictions=[block_on(*columns) for columns in BLOCKS],
    comparisons=[
        *(compare.NameComparison(name) for name in ("given_name", "surname")),
        *(compare.JaroWinklerAtThresholds(name) for name in ("address_1", "address_2", "suburb")),
        *(compare.DamerauLevenshteinAtThresholds(name) for name in ("date_of_birth", "soc_sec_id", "postcode")),
        compare.ExactMatch("street_number"),
    ],
)
database = DuckDBAPI()
linker = Linker(database.register(pandas.read_csv("febrl.csv", dtype=str)), settings)
linker.training.estimate_probability_two_random_records_match([block_on("soc_sec_id")], recall=0.8)
linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=1)
for column in "date_of_birth", "postcode":
    linker.training.estimate_parameters_using_expectation_maximisation(block_on(column))
pairs = linker.inference.predict(threshold_match_probability=0.5)
clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold_match_probability=0.5)
clusters.as_pandas_dataframe()[["rec_id", "cluster_id"]].to_csv("splink.csv", index=False)
