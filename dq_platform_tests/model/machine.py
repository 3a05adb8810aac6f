"""Drives the model and the product through the same random steps, and compares them after each.

After a crash nobody knows how far the command got. So the machine keeps one model, a *world*, for each point at which
it could have stopped, and drops those that the product contradicts. The test fails when none is left.
"""

import csv
import hashlib
import itertools
import os
import pickle
import random
import shutil
import tempfile
from collections import Counter
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

from dq_platform_tests.model import reference
from dq_platform_tests.model.harness import Crash, Harness
from dq_platform_tests.model.product import CHILD, PARENT, SINK_URL, SINK_VARIABLE, Product, as_row, read_csv
from dq_platform_tests.model.reference import Delivery, Killed, Model, Refused, Row, Rules, kept, last_of, rows_of

# Each kind of step is a method of `Machine`, which returns SKIP if there is nothing to do it to.
STEPS = {
    "ingest": 14, "ingest_folder": 3, "ingest_unjudgeable": 2, "amend": 3, "resend": 7, "resave": 6, "drop_and_run": 5,
    "replay": 5, "replay_condemned": 7, "replay_export": 4, "abandon_replay": 2,
    "approve": 25, "override": 7, "wait": 3, "dismiss": 5, "retract": 8, "retract_again": 1,
    "move_floor": 3, "move_cap": 2, "add_column": 1, "change_parent": 7, "retract_parent": 2,
    "new_schema": 2, "backfill_from": 7, "tidy": 2, "optimize": 2, "backup": 2, "restore": 2,
    "tamper_and_undo": 2, "tamper_and_accept": 1, "replace": 6,
}  # fmt: skip
CRASH = "crash"  # not a step of its own, but it is switched off like one
CRASH_SHARE, EPISODE_STEPS, SKIP, REFUSAL = 0.15, 40, "skip", 2
CUSTOMERS = ["ann", "bob", "cy", "di"]
REASON = ["--reason", "test"]


class Difference(AssertionError):
    """Says where the product and the model part."""


def id_of(content):
    return hashlib.sha256(content).hexdigest()[:16]


def labelled(world, rows):
    """Returns the rows in order, with the product's ids for the names of their versions."""
    return sorted((row, world.ids.get(name, name)) for row, name in rows)


def learn_id(world, seen):
    """Notes the product's id for a replay or a folder, which is the one id that the world has not met."""
    names = [name for table in world.tables.values() for name in table.versions]
    unnamed = [name for name in names if " " in name and name not in world.ids]
    new = [each for each in seen if each and each not in names and each not in world.ids.values()]
    if unnamed and new:
        world.ids[unnamed[-1]] = new[-1]


def stopped_worlds(world, act):
    """Yields the world before the act, at each point within it, and after it."""
    yield deepcopy(world)
    for fuse in itertools.count():
        stopped = deepcopy(world)
        stopped.fuse, is_done = fuse, True
        try:
            act(stopped)
        except Killed:
            is_done = False
        except Refused:
            pass
        stopped.fuse = None
        yield stopped
        if is_done:
            return


def differences(**pairs):
    """Describes each pair, of the model's value and the product's, that is not equal."""
    lines = []
    for what, (expected, found) in pairs.items():
        if expected != found and isinstance(expected, list):
            lacks, extra = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
            lines.append(f"{what}: the product lacks {list(lacks.elements())}, and adds {list(extra.elements())}")
        elif expected != found:
            lines.append(f"{what}: the model has {expected}, and the product {found}")
    return lines


class Driver:
    """Runs a machine's commands, and logs them. The machine sets `product` and `log`."""

    sound_codes = (0, 1, REFUSAL)  # any other exit code is a fault

    def __init__(self, seed, folder, harness, counts):
        self.random, self.folder, self.harness, self.counts = random.Random(seed), folder, harness, counts
        self.usual_length = {}  # by command, how many durable steps it last took
        harness.hours = 0

    def _dq(self, *arguments, fuse=None):
        """Runs a command, and returns its reply, or None if it crashed."""
        self.log.append("    dq " + " ".join(str(each).replace(f"{self.product.root}/", "") for each in arguments))
        self.harness.arm(fuse)
        try:
            reply = self.product.dq(*arguments)
        except Crash:
            self.log[-1] += f"  -> killed after durable step {fuse}"
            self.counts[f"{CRASH} in {arguments[0]}"] += 1
            return None
        finally:
            self.harness.fuse = None
        self.usual_length[arguments[0]] = max(self.harness.durable_steps, 1)
        said = [
            " ".join(str(each[key]) for key in ("version", "decision", "reason", "errors") if each.get(key))
            for each in reply.results
        ]
        self.log[-1] += f"  -> {reply.code} {'; '.join(said) or reply.text.strip()}"
        if reply.code not in self.sound_codes:
            raise Difference(f"fault: {reply.text}")
        return reply


class Machine(Driver):
    """Plays one episode: a fresh project of a random shape, and a number of steps."""

    def __init__(self, seed, folder, harness, without, counts):
        super().__init__(seed, folder, harness, counts)
        self.weights = {kind: weight for kind, weight in STEPS.items() if kind not in without}
        self.crash_share = 0 if CRASH in without else CRASH_SHARE
        choose = self.random.choice
        keyed, replaces = choose([(True, False), (True, False), (False, False), (False, False), (True, True)])
        rules = Rules(
            keyed,
            replaces,
            tier=choose([1, 2]),
            approval=self.random.random() < 0.2,
            ceiling=choose([0.3, 0.6, 1]),
            references=self.random.random() < 0.5 and "change_parent" not in without,
        )
        self.worlds, self.log = [Model(rules)], [str(rules)]
        self.product = Product(folder / "project")
        self.product.declare(rules)
        self.serial, self.keys = itertools.count(1), itertools.count(1)
        self.sent = []  # each file or folder that was sent: its path and its delivery
        self.saved = None  # the last backup: its path and its worlds

    @property
    def model(self):
        return self.worlds[0]

    def step(self):
        """Takes one random step, and compares."""
        while True:
            (kind,) = self.random.choices(list(self.weights), list(self.weights.values()))
            self.log.append(kind)
            if getattr(self, kind)() != SKIP:
                break
            self.log.pop()
        self.counts[kind] += 1
        self._compare()

    # Running and comparing

    def _keep(self, complaints_of):
        """Drops the worlds of which there are complaints, and fails if that is all of them."""
        complaints = [complaints_of(world) for world in self.worlds]
        if all(complaints):
            raise Difference("\n".join(min(complaints, key=len)))
        left = [world for world, found in zip(self.worlds, complaints, strict=True) if not found]
        self.worlds = list({pickle.dumps(world): world for world in left}.values())

    def _fuse(self, command):
        return self.random.randint(1, self.usual_length.get(command, 8))

    def _do(self, act, *arguments, may_crash=True):
        """Does the act to the model and runs the command, which is sometimes killed and then run again."""
        fuse = self._fuse(arguments[0]) if may_crash and self.random.random() < self.crash_share else None
        if reply := self._dq(*arguments, fuse=fuse):
            self._follow(act, reply)
            return
        self._branch(act)
        reply = self._dq(*arguments)
        self._follow(act, reply, is_retry=True)
        if reply.code == REFUSAL:
            self._follow(Model.run, self._dq("run", CHILD))
        self._follow(Model.sink, self._dq("sink", CHILD))

    def _follow(self, act, reply, is_retry=False):
        """Does the act in every world, and keeps those in which it ends as the command did."""

        def complaints_of(world):
            try:
                version, is_refused = act(world), False
            except Refused:
                version, is_refused = None, True
            learn_id(world, [result.get("version") for result in reply.results if result.get("dataset") == CHILD])
            if is_retry:
                return []
            found = differences(refusal=(is_refused, reply.code == REFUSAL))
            if version and not found:
                result = reply.results[-1] if reply.results else {}
                rows = [result.get("rows", {}).get(place) for place in ("read", "valid", "quarantined")]
                fates = version.fates
                expected = len(fates), fates.count(reference.VALID), fates.count(reference.FAILED)
                found = differences(reason=(version.reason, result.get("reason")), counts=(expected, tuple(rows)))
            return found

        self._keep(complaints_of)

    def _state(self):
        reply = self.product.dq("state", CHILD)
        if not reply.results:
            raise Difference(f"fault in dq state: {reply.text}")
        return reply.results[0]

    def _branch(self, act):
        """Makes a world for each point at which the act may have been killed, and keeps those that fit silver."""
        self.worlds = [stopped for world in self.worlds for stopped in stopped_worlds(world, act)]
        state, silver = self._state(), self.product.silver(self.model.rules.schema_v)

        def complaints_of(world):
            learn_id(world, [*state["held"], *state["waiting"], state["version"], *(each for _, each in silver)])
            return differences(silver_after_the_crash=(labelled(world, world.silver()), silver))

        self._keep(complaints_of)

    def _compare(self):
        """Compares silver, every sink, the state and the pinned version."""
        schema_v, state, sinks = self.model.rules.schema_v, self._state(), self.product.sinks()
        silver, commit = self.product.silver(schema_v), state["delta_version"]
        pinned = [] if commit is None else self.product.silver(schema_v, commit)

        def complaints_of(world):
            # A command on the parent does not print the replay of orphans that it causes.
            learn_id(world, [*state["held"], *state["waiting"], state["version"], *(each for _, each in silver)])
            (expected, cause), shown = world.state(), world.pin()
            last = last_of(shown) and last_of(shown).name
            found = differences(
                silver=(labelled(world, world.silver()), silver),
                **{name: (sorted(row for row, _ in world.sunk), rows) for name, rows in sinks.items()},
                last_known_good=(world.ids.get(last, last), state["last_known_good"]),
                pinned_rows=(labelled(world, rows_of(shown)), pinned),
            )
            if expected != state["state"]:
                found += differences(state=(f"{expected} ({cause})", f"{state['state']} ({state['why']})"))
            return found

        self._keep(complaints_of)
        self.counts[f"state {state['state']}"] += 1

    # Making data

    def _new_row(self):
        """Returns a row that is usually valid, and sometimes has the key of one that failed."""
        choose, failed = self.random.choice, self.model.open_rows()
        key = choose(failed)[1].id if failed and self.random.random() < 0.15 else str(next(self.keys))
        amount = choose([*[str(self.random.randint(20, 90))] * 14, "5", "-5", "-5", "x", "150"])
        note = choose(["", "rush"]) if self.model.rules.has_note else ""
        return Row(key, choose([*CUSTOMERS, "ann", "ann", ""]), amount, note)

    def _new_rows(self):
        """Returns a few rows, of which one may have been served before."""
        rows = list({row.id: row for row in (self._new_row() for _ in range(self.random.randint(1, 4)))}.values())
        if (served := self.model.silver()) and self.random.random() < 0.25:
            rows.append(self.random.choice(served)[0])
        return rows

    def _write(self, path, rows):
        width = 4 if self.model.rules.has_note else 3
        path.write_text("".join(",".join(row[:width]) + "\n" for row in [Row._fields, *rows]))
        self.log.append(f"    {path.name}: " + " | ".join(",".join(row[:width]) for row in rows))
        return Delivery(id_of(path.read_bytes()), tuple(rows))

    def _path(self, ending=".csv"):
        return self.product.root / "inbox" / f"f{next(self.serial):03}{ending}"

    def _send(self, path, delivery):
        self.sent.append((path, delivery))
        self._do(lambda world: world.ingest(delivery, path.name), "ingest", CHILD, path)

    def _send_rows(self, rows):
        path = self._path()
        self._send(path, self._write(path, rows))

    def _act_on(self, versions, command, *options, **details):
        """Runs a command on one of these versions."""
        # A replay that was killed after it had set all its rows aside has never shown its id.
        if not (versions := [each for each in versions if " " not in each.name or each.name in self.model.ids]):
            return SKIP
        name = self.random.choice(versions).name
        arguments = [command, CHILD, self.model.ids.get(name, name), *options, *REASON]
        return self._do(lambda world: getattr(world, command)(name, **details), *arguments)

    def _redeclare(self, **changes):
        self.log.append(f"    {changes}")
        for world in self.worlds:
            vars(world.rules).update(changes)
        self.product.declare(self.model.rules)

    # Steps that send rows

    def ingest(self):
        self._send_rows(self._new_rows())

    def ingest_folder(self):
        folder = self._path("")
        folder.mkdir()
        first = self._write(folder / "part-0.csv", self._new_rows())
        second = self._write(folder / "part-1.csv", [self._new_row()._replace(id=str(next(self.keys)))])
        (folder / "_SUCCESS").touch()
        self._send(folder, Delivery(f"folder {folder.name}", first.rows + second.rows))

    def ingest_unjudgeable(self):
        """Sends rows with no amounts, so that the cap has nothing to measure."""
        self._send_rows([row._replace(amount="") for row in self._new_rows()])

    def amend(self):
        """Sends a row with another amount, for a key that is served or is earlier in the same file."""
        if not self.model.rules.keyed:
            return SKIP
        rows = self._new_rows()
        amended = self.random.choice(rows + [row for row, _ in self.model.silver()])
        kept = rows if amended in rows or self.random.random() < 0.7 else []
        return self._send_rows([*kept, amended._replace(amount=self.random.choice(["91", "92"]))])

    def resend(self):
        """Sends the same bytes again, by preference some that were retracted."""
        names = [version.name for version in self.model.having(reference.RETRACTED)]
        retracted = [each for each in self.sent if each[1].name in names]
        among = self.random.choice([retracted or self.sent, self.sent])
        return self._send(*self.random.choice(among)) if among else SKIP

    def resave(self):
        """Sends the rows of an earlier file in another order."""
        if not (several := [delivery.rows for _, delivery in self.sent if len(delivery.rows) > 1]):
            return SKIP
        rows = self.random.choice(several)
        turn = self.random.randrange(1, len(rows))
        return self._send_rows(rows[turn:] + rows[:turn])

    def drop_and_run(self):
        if self.random.random() < 0.8:
            path = self.product.source / self._path().name
            delivery = self._write(path, self._new_rows())
            self.sent.append((path, delivery))
            for world in self.worlds:
                world.source[path.name] = delivery
        self._do(Model.run, "run", CHILD)

    # Steps that replay rows

    def _replayable(self):
        return [] if self.model.rules.replaces else self.model.open_rows()

    def _would_repeat(self, condemned=False):
        """Says whether these very rows have been replayed before, in which case the id is the product's affair."""
        origins = tuple(origin for origin, _ in self.model.open_rows(condemned))
        earlier = [version for table in self.model.tables.values() for version in table.versions.values()]
        return origins and any(v.delivery.origins == origins and v.status != reference.RETRACTED for v in earlier)

    def replay(self):
        return self._do(Model.replay, "replay", CHILD) if self._replayable() and not self._would_repeat() else SKIP

    def replay_condemned(self):
        fates = {fate for version in self.model.served() for fate in version.fates}
        if self.model.rules.replaces or fates <= {reference.VALID, reference.FAILED} or reference.REPLACED in fates:
            return SKIP
        if self._would_repeat(condemned=True):
            return SKIP
        # A conflict is condemned again, so a retry would make a second version, whose id could not be told apart.
        arguments, may_crash = ("replay", CHILD, "--condemned", *REASON), reference.KEY_CONFLICT not in fates
        return self._do(lambda world: world.replay(condemned=True), *arguments, may_crash=may_crash)

    def replay_export(self):
        """Exports one version's open rows, corrects their amounts, and replays the file."""
        if not (found := self._replayable()):
            return SKIP
        (name, _), _ = self.random.choice(found)
        origins, path = tuple(origin for origin, _ in found if origin[0] == name), self._path()
        self._dq("quarantine", CHILD, "--version", self.model.ids.get(name, name), "--show-pii", "--export", path)
        records = read_csv(path) if path.exists() else []
        expected = [row for origin, row in found if origin in origins]
        if lines := differences(export=(expected, list(map(as_row, records)))):
            raise Difference(*lines)
        for record in records:
            record["amount"] = self.random.choice([str(self.random.randint(20, 90))] * 4 + ["-7"])
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([records[0].keys(), *(record.values() for record in records)])
        self.log.append(f"    {path.name}: amounts {[record['amount'] for record in records]}")
        delivery = Delivery(id_of(path.read_bytes()), tuple(map(as_row, records)), reference.REPLAY, origins)
        return self._do(lambda world: world.ingest(delivery), "replay", CHILD, path)

    def abandon_replay(self):
        """Kills a replay, retracts a version that its rows came from, and lets `dq run` finish what is left."""
        if not (found := self._replayable()) or self._would_repeat():
            return SKIP
        (name, _), _ = self.random.choice(found)
        if reply := self._dq("replay", CHILD, fuse=self.random.randint(2, 6)):
            return self._follow(Model.replay, reply)
        self._branch(Model.replay)
        reply = self._dq("retract", CHILD, self.model.ids.get(name, name), *REASON)
        self._follow(lambda world: world.retract(name), reply)
        return self._follow(Model.run, self._dq("run", CHILD))

    # Steps of people

    def approve(self):
        return self._act_on([each for each in self.model.holds() if each.reason == "awaiting_approval"], "approve")

    def override(self):
        held = [version for version in self.model.holds() if version.reason in reference.OVERRIDABLE]
        hours = self.random.choice([3, 9])  # never a sum of waits, so that no override ends on the dot
        return self._act_on(held + self._overridden(), "override", "--for", f"{hours}h", hours=hours)

    def _overridden(self):
        return [version for version in self.model.served() if version.override_until is not None]

    def wait(self):
        if not self._overridden():
            return SKIP
        self.harness.hours += 4
        for world in self.worlds:
            world.hour = self.harness.hours
        return None

    def dismiss(self):
        return self._act_on(list(filter(self.model.can_dismiss, self.model.table.versions.values())), "dismiss")

    def retract(self):
        return self._act_on(self.model.served(), "retract")

    def replace(self):
        """Sends a served file again with other amounts, and replaces that or another version with a later file."""

        def files(versions):
            return [each for each in versions if " " not in each.name and each.delivery.kind == reference.FILE]

        if not (served := files(self.model.served())):
            return SKIP
        old = self.random.choice(served)
        if self.model.rules.keyed or not files(self.model.holds()):
            amounts = ["93", "94", "95", "96", "97", "250", "-6"]
            self._send_rows([row._replace(amount=self.random.choice(amounts)) for row in old.delivery.rows])
        others = [each for each in files(self.model.served()) if each is not old]
        if not (corrections := files(self.model.holds()) or others):
            return None
        new = corrections[-1].name
        return self._do(lambda world: world.replace(old.name, new), "replace", CHILD, old.name, new, *REASON)

    def retract_again(self):
        return self._act_on([each for each in self.model.having(reference.RETRACTED) if each.fates], "retract")

    # Steps that change the declarations or the parent

    def move_floor(self):
        self._redeclare(floor=self.random.choice([each for each in (-10, 0, 10) if each != self.model.rules.floor]))

    def move_cap(self):
        self._redeclare(cap=self.random.choice([each for each in (80, 100, 200) if each != self.model.rules.cap]))

    def add_column(self):
        return SKIP if self.model.rules.has_note else self._redeclare(has_note=True)

    def new_schema(self):
        if not self.model.silver() or any(version.deletes for version in self.model.served()):
            return SKIP
        return self._redeclare(schema_v=self.model.rules.schema_v + 1)

    def backfill_from(self):
        if not (earlier := self.model.rules.schema_v - 1):
            return SKIP
        return self._do(lambda world: world.backfill_from(earlier), "backfill", CHILD, "--from", f"v{earlier}")

    def change_parent(self):
        if not self.model.rules.references:
            return SKIP
        customers, path = sorted(self.random.sample(CUSTOMERS, self.random.choice([3, 4]))), self._path()
        edition = next(self.serial)
        path.write_text("id,edition\n" + "".join(f"{customer},{edition}\n" for customer in customers))
        self.log.append(f"    {path.name}: {customers}")
        name = id_of(path.read_bytes())
        return self._do(lambda world: world.ingest_parent(name, customers), "ingest", PARENT, path)

    def retract_parent(self):
        if not self.model.parents:
            return SKIP
        name, _ = self.model.parents[-1]
        return self._do(lambda world: world.retract_parent(name), "retract", PARENT, name, *REASON)

    # Steps of upkeep

    def tidy(self):
        return self._do(lambda world: None, "tidy", CHILD) if self.model.silver() else SKIP

    def optimize(self):
        """Compacts silver as another engine would."""
        if not self.model.silver():
            return SKIP
        self.product.delta_table(self.model.rules.schema_v).optimize.compact()
        return None

    def _tamper(self):
        """Deletes a served row as another program would, and returns its version's name and its index."""
        served = self.model.served()
        version, index = self.random.choice([(each, index) for each in served for index, _ in kept(each, served)])
        row = f"source_file_id = '{self.model.ids.get(version.name, version.name)}' and source_row = {index + 1}"
        self.log.append(f"    delete where {row}")
        self.product.delta_table(self.model.rules.schema_v).delete(row)
        return version.name, index

    def tamper_and_undo(self):
        if not self.model.silver():
            return SKIP
        self._tamper()
        return self._settle(Model.undo, "undo")

    def tamper_and_accept(self):
        """Leaves out snapshots, whose rows keep their old version's id, and rows that have no parent to look in."""
        if not self.model.silver() or self.model.rules.replaces or len(self.worlds) > 1:
            return SKIP
        if self.model.rules.references and not self.model.had_parent:
            return SKIP
        row = self._tamper()
        self._settle(lambda world: world.accept(*row), "accept")
        state = self._state()
        return learn_id(self.model, [state["version"], state["last_known_good"]])

    def _settle(self, act, way):
        """Runs `dq table`. After a kill it is run again, or `dq run` finishes what it had begun."""
        fuse = self._fuse("table") if self.random.random() < self.crash_share else None
        arguments = "table", way, CHILD, *REASON
        reply = self._dq(*arguments, fuse=fuse) or self._dq(*arguments)
        self._follow(act, reply, is_retry=fuse is not None)
        if reply.code == REFUSAL:
            self._follow(Model.run, self._dq("run", CHILD))

    def backup(self):
        if not self.model.table.versions:
            return SKIP
        path = self.folder / f"backup{next(self.serial)}"
        self._succeed("backup", path)
        self.saved = path, deepcopy(self.worlds)
        return None

    def restore(self):
        """Loses the lake and the record, and goes back to the backup and its YAML. The source stays."""
        if not self.saved:
            return SKIP
        (path, worlds), lost = self.saved, self.model
        self.worlds = deepcopy(worlds)
        for world in self.worlds:
            world.source, world.sunk, world.hour = dict(lost.source), list(lost.sunk), lost.hour
            if not any(table.commits for table in world.tables.values()):
                world.sunk = []  # the backup has served nothing
            world.rules.has_note = lost.rules.has_note  # files with that column are still about
        for name in ("lake", ".dq"):
            shutil.rmtree(self.product.root / name)
        self.product.declare(self.model.rules)
        if self.random.random() >= self.crash_share:
            self._succeed("restore", path)
        elif not self._dq("restore", path, fuse=self._fuse("restore")):
            self._dq("restore", path)  # refused if the first had finished
        return self._follow(Model.sink, self._dq("sink", CHILD))

    def _succeed(self, *arguments):
        if (reply := self._dq(*arguments)).code:
            raise Difference(f"fault: {reply.text}")


def play(seed, steps=EPISODE_STEPS, without=(), counts=None, kind=Machine):
    """Plays one episode, and returns what happened by kind. The project of a failure is kept."""
    counts = Counter() if counts is None else counts
    folder = Path(tempfile.mkdtemp(prefix=f"dq-model-{seed}-", dir="/dev/shm" if Path("/dev/shm").is_dir() else None))
    with Harness() as harness, patch.dict(os.environ, {SINK_VARIABLE: SINK_URL}):
        machine = kind(seed, folder, harness, without, counts)
        try:
            for _ in range(steps):
                machine.step()
        except Exception as error:
            said = str(error) if isinstance(error, Difference) else repr(error)
            lines = [f"Seed {seed}, kept in {folder}", *machine.log, "", said]
            raise Difference("\n".join(lines)) from (None if isinstance(error, Difference) else error)
    shutil.rmtree(folder)
    return counts


def episode(seed, without, kind):
    """Plays one episode, and returns its seed, its counts, and the difference if there was one."""
    counts = Counter()
    try:
        play(seed, without=without, counts=counts, kind=kind)
    except Difference as difference:
        return seed, counts, str(difference)
    return seed, counts, None
