"""The SQL functions, driven at random beside a simple model of what they should do.

The moves are drawn with fixed weights. Hypothesis prefers small and repeated values, and would
seldom fill a group or hold a line in the time that the suite can spare.
"""

import os
from functools import partial
from random import Random

import psycopg
from psycopg.types.json import Jsonb

from tests.sql.model.moves import FEATURES, PUBLISHED
from tests.sql.model.races import Races
from tests.sql.model.repair_races import RepairRaces

# `make model` sets these. The suite keeps to one seed, so that only the code decides its outcome.
SEED = int(os.environ.get("QUEUETY_TEST_SEED", "1"))
EXAMPLES = int(os.environ.get("QUEUETY_TEST_EXAMPLES", "12"))
EXAMPLES_PER_SNAPSHOT = 6


def play(start, seeds):
    """Makes a move for each seed. Returns the error and the log if something goes wrong."""
    moves = start()
    try:
        for seed in seeds:
            moves.make_one(Random(seed))
        moves.run_dry()
    except (AssertionError, psycopg.Error) as error:
        return error, moves.log
    finally:
        moves.close()
    return None


def shorten(start, seeds, failure):
    """Leaves out each move that the example fails without, and returns the last failure."""
    for seed in reversed(seeds):
        fewer = [each for each in seeds if each != seed]
        if shorter := play(start, fewer):
            seeds, failure = fewer, shorter
    return failure


def play_examples(db, make_moves, share, length):
    """`make_moves` is given an example's features, which are about `share` of them all."""
    # A call that waited for the other side of a race would wait for ever.
    db.execute("SET lock_timeout = '20 s'")
    db.execute("SELECT queuety.publish(%s)", Jsonb(PUBLISHED))
    names = db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'queuety'")
    tables = [name for (name,) in names if not db.rows(f"SELECT FROM queuety.{name} LIMIT 1")]

    def start(features):
        db.execute(";".join(f"DELETE FROM queuety.{table}" for table in tables))
        return make_moves(features)

    with psycopg.connect(db.dsn) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        for number in range(EXAMPLES):
            # Claims take other paths once an old snapshot has kept many dead rows.
            if number // EXAMPLES_PER_SNAPSHOT % 2:
                reader.execute("SELECT 1")
            else:
                reader.rollback()
            random = Random(f"{SEED} {number}")
            # With every feature at once, few jobs would ever be free to start.
            features = {name for name in FEATURES if random.random() < share}
            seeds = [random.getrandbits(64) for _ in range(length)]
            if failure := play(partial(start, features), seeds):
                error, log = shorten(partial(start, features), seeds, failure)
                error.add_note("\n".join([f"Example {number} of seed {SEED}:", *log]))
                raise error


def test_the_functions_follow_the_model(db):
    with psycopg.connect(db.dsn) as racer:
        play_examples(db, partial(RepairRaces, db, racer=racer), share=0.55, length=40)


def test_steps_follow_the_model(db):
    with psycopg.connect(db.dsn) as sender, psycopg.connect(db.dsn) as racer:

        def make_moves(features):
            return Races(db, features | {"steps"}, racer, sender)

        play_examples(db, make_moves, share=0.4, length=120)
