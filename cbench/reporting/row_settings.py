"""Formats the settings that distinguish a row from the other rows of its table."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cbench.store.results import Result, format_setting_value

SHORT_HASH_LENGTH = 6


def merge_versions(version_maps: Iterable[dict[str, str]]) -> dict[str, str]:
    """Return the last version of each component in `version_maps`."""
    return {name: version for versions in version_maps for name, version in versions.items()}


def get_tuned_keys(result: Result) -> list[str]:
    """Return the `owner.name` key of each parameter of `result` that tuning selected."""
    return list((result.tuning or {}).get("searched", ()))


def describe_provenance(results: list[Result]) -> Iterator[str]:
    """Describe the tuning, approximation and ranking depth that a row's values depend on.

    Args:
        results: The row's results, oldest first.

    Yields:
        A label for the tuning, each approximation and the ranking depth, where they apply.
    """
    newest_result = results[-1]
    if tuning := newest_result.tuning:
        trial_count = tuning.get("trials")
        trial_noun = "trial" if trial_count == 1 else "trials"
        seconds = tuning.get("seconds")
        duration = f" in {seconds:,.0f} s" if isinstance(seconds, int | float) else ""
        yield f"tuned for {tuning.get('objective')}: {trial_count} {trial_noun}{duration}"
    yield from newest_result.approximation_labels
    if newest_result.external:
        depths = sorted({str(result.details.get("depth")) for result in results})
        yield f"top {'/'.join(depths)}"


class SettingsFormatter:
    """Formats row settings from an index of the values that vary in a table, built only once.

    Args:
        results: The table's results, oldest first.
    """

    def __init__(self, results: list[Result]) -> None:
        self._latest_code_hashes = merge_versions(result.code for result in results)
        self._distinct_values: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for result in results:
            for owner, params in result.params.items():
                for name, value in params.items():
                    if f"{owner}.{name}" not in result.changed:
                        key = ("default", result.method, owner, name)
                        self._distinct_values[key].add(format_setting_value(value))
            for name, feature_hash in result.features.items():
                self._distinct_values["feature", name].add(feature_hash)
            if result.features:
                self._distinct_values[("features",)].add(
                    json.dumps(result.features, sort_keys=True)
                )
            if result.links:
                self._distinct_values["links", result.fit_on].add(result.links)
            if result.order:
                self._distinct_values["order", result.fit_on].add(result.order)

    def format_settings(self, result: Result, hidden_keys: Sequence[str]) -> list[str]:
        """Format the non-default parameters of `result`, and the inputs that vary between rows.

        Args:
            result: The row's newest result.
            hidden_keys: The `owner.name` keys of parameters to omit.

        Returns:
            The labels, in display order.
        """
        labels = []
        has_selected_features = False
        for owner, params in result.params.items():
            for name, value in params.items():
                key = f"{owner}.{name}"
                if owner == result.dataset or key in hidden_keys:
                    continue
                is_changed = key in result.changed
                if is_changed and name == "features" and value == list(result.features):
                    has_selected_features = True
                # A default can vary too, for example when it refers to a file.
                elif is_changed or self._is_varying("default", result.method, owner, name):
                    is_ambiguous = sum(name in names for names in result.params.values()) > 1
                    labels.append(f"{key if is_ambiguous else name}={format_setting_value(value)}")
        if result.features and (has_selected_features or self._is_varying("features")):
            labels.append(self._format_features(result.features))
        if result.links and self._is_varying("links", result.fit_on):
            labels.append(f"training lists #{result.links[:SHORT_HASH_LENGTH]}")
        elif result.order and self._is_varying("order", result.fit_on):
            labels.append(f"list order #{result.order[:SHORT_HASH_LENGTH]}")
        labels += [name for name in (result.backend, result.device) if name not in ("torch", "cpu")]
        outdated_packages = [
            package
            for package, code_hash in result.code.items()
            if code_hash != self._latest_code_hashes[package]
        ]
        if outdated_packages:
            labels.append(f"ran on an older {' and '.join(outdated_packages)}")
        return labels

    def _format_features(self, feature_hashes: dict[str, str]) -> str:
        labels = [
            f"{name}#{feature_hash[:SHORT_HASH_LENGTH]}"
            if self._is_varying("feature", name)
            else name
            for name, feature_hash in feature_hashes.items()
        ]
        return f"features={'+'.join(labels)}"

    def _is_varying(self, *key: str) -> bool:
        return len(self._distinct_values[key]) > 1
