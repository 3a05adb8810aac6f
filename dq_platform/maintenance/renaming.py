"""`dq rename` and `dq drop`: what the platform holds of a dataset gets another name, or is deleted.

Commit point: one transaction in the state database, with the act. The old folders go after it, and running the command
again finishes that.
"""

from dq_platform.authority import Authority
from dq_platform.engines.threads import in_threads
from dq_platform.erasure import key
from dq_platform.ingest.runner import Runner
from dq_platform.lake.layout import DATASET_FOLDERS
from dq_platform.maintenance import later_names
from dq_platform.model import acts, clock
from dq_platform.model.dataset import FIRST_SCHEMA, Dataset
from dq_platform.model.errors import UsageError
from dq_platform.project import Project
from dq_platform.record.acts import acts_anywhere
from dq_platform.record.dataset_record import Record
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.record.renaming import rename_facts
from dq_platform.record.strays import Strays
from dq_platform.sinks import shipping
from dq_platform.status import windows
from dq_platform.status.filling import unfilled
from dq_platform.tables.log_copy import remove_copies


def _has_versions(project: Project, name: str) -> bool:
    record = Record(project.database, name)
    return bool(record.versions.arrivals() or record.siblings())


def _check_name(name: str) -> None:
    try:
        Dataset.model_validate({"version": 1, "name": name})
    except ValueError:
        raise UsageError(
            f"'{name}' is no dataset's name: lower-case letters, digits and _, starting with a letter."
        ) from None


def _check_movable(project: Project, name: str, kind: str, new: str | None = None) -> bool:
    """Returns whether the record still has the dataset. If not, an earlier command must have left its folders."""
    if not _has_versions(project, name):
        moved = [act.dataset for act in acts_anywhere(project.database, kind) if act.detail["from"] == name]
        if not moved or new not in (None, moved[-1]):
            raise UsageError(f"The record has no version of {name}." + (f" It became {moved[-1]}." if moved else ""))
        return False
    for window in windows.windows(project.database):
        if name in (window.dataset, *window.opening.detail["lineage"]):
            raise UsageError(f"The corruption window of {window.dataset}.{window.rule} reaches {name}. Close it first.")
    return True


def _remove(project: Project, name: str) -> None:
    for folder in project.lake.folders_of(name):
        folder.remove()
        remove_copies(folder)
    project.key_indexes.remove(name)


def rename(project: Project, old: str, new: str, reason: str) -> None:
    """Gives a dataset's record, lake and sinks a new name. The YAML may have either, but not both."""
    for name in (old, new):
        _check_name(name)
    if len(declared := [name for name in (old, new) if name in project.declared.outlines]) != 1:
        raise UsageError(f"Exactly one of {old} and {new} must be declared.")
    dataset, database = project.dataset(declared[0]), project.database
    project.declared.require_variables(dataset)
    renamed = dataset.changed(name=new)
    with database.lock(min(old, new)), database.lock(max(old, new)):
        if _check_movable(project, old, acts.RENAME, new):
            authority = Authority(project, dataset.changed(name=new, schema_v=FIRST_SCHEMA))
            Authority(project, dataset.changed(name=old)).require(acts.RENAME, reason)
            if _has_versions(project, new):
                raise UsageError(
                    f"{new} has versions of its own. Give the dataset its old name in the YAML, run `dq drop {new} "
                    "--reason REASON`, then this command, and only then change the YAML."
                )
            if declared == [old]:
                Runner(project, old).recover()
            _copy(project, old, new)
            requests = Record(database, old).erasures.requests()
            for name, subjects in key.remembered(project.declared.root):
                if name == old and subjects.request in requests:
                    key.remember_copy(project.declared.root, new, subjects)
            later_names.remember(project.declared.root, Record(database, old), new)
            # What has been erased under the new name was not looked for in these rows.
            unmet = {it.request: it for it in Record(database, new).erasures.all()[0] if it.request not in requests}
            with database.lock(INSIGHTS), database.writing():
                rename_facts(database, old, new, DATASET_FOLDERS, keeps_erasures=False)
                for subjects in unmet.values():
                    Record(database, new).erasures.add_subjects(subjects.again())
                shipping.start_again(Record(database, renamed.record), dataset.sinks, project.run.id)
                Strays(database, new).add([old])
                authority.record(acts.RENAME, reason, detail={"from": old})
        _remove(project, old)
        if not unfilled(renamed, Record(database, renamed.record)):  # until then nothing would take their place
            shipping.clear_strays(project, renamed, dataset.sinks)


def _copy(project: Project, old: str, new: str) -> None:
    for source, target in zip(project.lake.folders_of(old), project.lake.folders_of(new), strict=True):
        target.remove()
        moves = [(target / file.relative_to(source), file) for file in source.walk()]
        list(in_threads(lambda move: move[0].link_or_copy(move[1]), moves))


def drop(project: Project, name: str, reason: str) -> None:
    """Deletes a dataset's files from the lake, and frees its name. The record and the audit log keep what happened."""
    _check_name(name)
    if name in project.declared.outlines or project.declared.has_guesses:
        raise UsageError(f"First delete the declaration of {name}, and mend any errors that `dq lint` lists.")
    with project.database.lock(name):
        if _check_movable(project, name, acts.DROP):
            kept = f"{name}{acts.DROPPED} {clock.now():%Y-%m-%d %H:%M:%S.%f})"
            Authority(project, Dataset.model_construct(version=1, name=name)).require(acts.DROP, reason)
            with project.database.lock(INSIGHTS), project.database.writing():
                rename_facts(project.database, name, kept, (), keeps_erasures=True)
                Authority(project, Dataset.model_construct(version=1, name=kept)).record(
                    acts.DROP, reason, detail={"from": name}
                )
        _remove(project, name)
