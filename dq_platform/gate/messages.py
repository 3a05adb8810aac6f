"""The gate's messages: what failed, on which rows, and the command that comes next."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dq_platform.model.fields import counted
from dq_platform.model.records import KEY_CONFLICT, Cause, Report, Verdict

_CODES_SHOWN = 5
_PLURALS = {"has": "have", "is": "are", "looks": "look"}


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _spoken(cause: Cause) -> str:
    rows = counted(cause.rows, "row")
    if cause.column:
        return f"{cause.column} {cause.text} ({rows})"
    verb, rest = cause.text.split(" ", 1)
    return f"{rows} {_PLURALS.get(verb, verb) if cause.rows > 1 else verb} {rest}"


@dataclass(frozen=True)
class Messages:
    """Words each decision about one version. A method is named after the reason that it explains."""

    dataset: str
    version: str | None
    report: Report
    source: str
    """Its type."""
    address: str | None = None
    is_watched: bool = False

    def unreadable(self) -> str:
        """Says why the delivery cannot be read."""
        return _sentences(str(self.report.unreadable), self._send_again)

    def halted(self, code: str) -> str:
        """Says which error code opened the breaker."""
        resume = f"Once the source is fixed, run `dq resume {self.dataset}`."
        return _sentences(f"Too many {code} rows opened the breaker.", self.causes, resume)

    def empty(self) -> str:
        """Says that a snapshot has no rows to serve."""
        cause = (
            "None of the snapshot's rows would be served."
            if self.report.data_rows
            else f"The {'table' if self.is_watched else 'file'} has no data rows."
        )
        return _sentences(cause, "If that can be right, set `gate.allow_empty: true`.", self._ways_back)

    def over_ceiling(self, failed: int, judged: int, ceiling: float) -> str:
        """Says what share of the rows failed, and why."""
        share = f"{failed:,} of {judged:,} rows ({100 * failed / judged:.4g}%)"
        verdict = f"{share} failed, above the ceiling of {100 * ceiling:.4g}%."
        return _sentences(verdict, self.causes, self._see_rows, self._ways_back)

    def too_many_changes(self, limits: Mapping[str, str], over_ceiling: str) -> str:
        """Says how much of the table would be updated or deleted, and then why it is above the ceiling, if it is."""
        changes, size = self.report.changes or {}, counted(self.report.table_rows, "row")
        exceeded = (
            f"{changes[effect]:,} of the table's {size} would be {effect}, and `gate.max_{effect}` is {limit}."
            for effect, limit in limits.items()
        )
        return _sentences(*exceeded, over_ceiling or self._ways_back)

    def blocked(self, verdicts: Sequence[Verdict]) -> str:
        """Says which rules block the version."""
        failures = (f"{verdict.assertion} blocks it: {verdict.detail}." for verdict in verdicts)
        return _sentences(*failures, self.causes, self._see_rows, self._ways_back)

    def unknown(self, verdicts: Sequence[Verdict]) -> str:
        """Says which rules could not be judged."""
        doubts = (f"{verdict.assertion} could not be judged: {verdict.detail}." for verdict in verdicts)
        return _sentences(*doubts, self.causes, self._see_rows, self._ways_back)

    def awaiting_approval(self) -> str:
        """Says how to approve the version."""
        approve = f"`dq approve {self.dataset} {self.version or 'VERSION'} --reason REASON`"
        return _sentences(f"It passed, and waits for {approve}.", self.causes)

    def promoted(self) -> str:
        """Says how many rows are served."""
        valid = self.report.rows["valid"]
        if changes := self.report.changes:
            counts = ", ".join(f"{count:,} {effect}" for effect, count in changes.items())
            done = f"Its changes {'would be' if self.version is None else 'are'} served: {counts}."
            return _sentences(done, self.causes, self._see_rows)
        if self.is_watched:
            gone = sum(not each.rows for each in self.report.partitions.values())
            done = f"{counted(valid, 'row')} passed." if self.report.read else "No row is new or has changed."
            return _sentences(done, f"Gone: {counted(gone, 'partition')}." * bool(gone), self.causes, self._see_rows)
        verb = "would be" if self.version is None else "is" if valid == 1 else "are"
        return _sentences(f"{valid:,} {'row' if valid == 1 else 'rows'} {verb} served.", self.causes, self._see_rows)

    def _with_columns(self, code: str) -> str:
        columns = self.report.failing_columns.get(code, [])[:_CODES_SHOWN]
        return f"{code} in {', '.join(columns)}" if columns else code

    @property
    def causes(self) -> str:
        """The sentences on the commonest codes and causes."""
        commonest = sorted(self.report.errors.items(), key=lambda item: (-item[1].rows, item[0]))
        shown = "; ".join(f"{self._with_columns(code)} on {tally}" for code, tally in commonest[:_CODES_SHOWN])
        why = "; ".join(map(_spoken, self.report.causes[:_CODES_SHOWN]))
        title = "Failing" if self.is_watched else "Set aside"
        set_aside = f"{title}: {shown}{'; and others' if commonest[_CODES_SHOWN:] else ''}."
        return shown and _sentences(set_aside, why and f"Why: {why}.")

    @property
    def _see_rows(self) -> str:
        if not (self.version and self.report.set_aside):
            return ""
        command, rows = f"dq quarantine {self.dataset} --version {self.version}", self.report.rows
        if not (rows["quarantined"] and rows["condemned"]):
            return f"See them with `{command}{' --condemned' * (not rows['quarantined'])}`."
        return f"See them with `{command}`, and the condemned ones with `{command} --condemned`."

    @property
    def _send_again(self) -> str:
        file = self.address and shlex.quote(self.address)
        if self.version is None:
            return (
                f"After a fix, run `dq check {self.dataset} {file}` again." if file else "After a fix, check it again."
            )
        if self.source in ("delta", "iceberg"):
            pin = "Delta version" if self.source == "delta" else "snapshot"
            return f"Until a commit mends it, readers can pin the {pin} that `dq state {self.dataset}` gives."
        if self.is_watched:
            return f"Its readers can see these rows. Once the table is mended, run `dq run {self.dataset}`."
        again = f"dq ingest {self.dataset} {file}" if file else f"dq backfill {self.dataset}"
        again = again if self.source == "file" else f"dq run {self.dataset}"
        dismiss = f"`dq dismiss {self.dataset} {self.version} --reason REASON`"
        return f"After a fix, run `{again}`; to do without this version, run {dismiss}."

    @property
    def _ways_back(self) -> str:
        if self.version and self.report.set_aside and not (self.report.rows["valid"] or self.is_watched):
            replace = (
                f"If it corrects a served version, run `dq replace {self.dataset} OLD {self.version} --reason REASON`."
            )
            return _sentences(self._send_again, replace * (KEY_CONFLICT in self.report.errors))
        override = (
            f"To serve it all the same, run `dq override {self.dataset} {self.version} --for 48h --reason REASON`."
        )
        return _sentences(self._send_again, override if self.version else "")
