"""A tool-using agent: it answers questions about a shop by querying a SQLite database.

agent-r play --env examples/shop_sql.py:ShopSql --task 0
"""

import random
import sqlite3
from contextlib import closing

from agent_r import Move, Outcome

CITIES = ("Lima", "Oslo", "Cairo", "Perth", "Quito", "Hanoi")
PRODUCTS = ("lamp", "desk", "mug", "rug", "fan", "vase", "clock", "stool")
CUSTOMERS = range(1, 61)

# Each kind of question, with the query that answers it.
KINDS = [
    ("Which city does customer {} live in?", "SELECT city FROM customers WHERE id = {}"),
    (
        "How many orders did customer {} place?",
        "SELECT count(*) FROM orders WHERE customer = {}",
    ),
    (
        "What did order {} cost in all?",
        "SELECT quantity * price FROM orders JOIN products ON product = name WHERE id = {}",
    ),
    (
        "Which city did order {} go to?",
        "SELECT city FROM orders JOIN customers ON customer = customers.id WHERE orders.id = {}",
    ),
]
QUESTIONS = [
    (question.format(id_), query.format(id_)) for question, query in KINDS for id_ in range(1, 61)
]


def make_database():
    """The file's bytes. Seeded, since a task must give the same answers whenever it is played."""
    rng, database = random.Random(0), sqlite3.connect(":memory:")
    tables = {
        "customers(id INTEGER, city TEXT)": [(id_, rng.choice(CITIES)) for id_ in CUSTOMERS],
        "products(name TEXT, price INTEGER)": [(name, rng.randint(3, 90)) for name in PRODUCTS],
        "orders(id INTEGER, customer INTEGER, product TEXT, quantity INTEGER)": [
            (id_, rng.choice(CUSTOMERS), rng.choice(PRODUCTS), rng.randint(1, 9))
            for id_ in range(1, 241)
        ],
    }
    for table, rows in tables.items():
        database.execute(f"CREATE TABLE {table}")
        slots = ", ".join("?" * len(rows[0]))
        database.executemany(f"INSERT INTO {table.partition('(')[0]} VALUES ({slots})", rows)
    database.commit()
    with closing(database):
        return database.serialize()


DATABASE = make_database()


def only_reading(operation, _, function, *__):
    """The model writes the SQL, so it may not change data, open files or draw random numbers."""
    if operation == sqlite3.SQLITE_FUNCTION:
        allowed = function in ("count", "sum", "avg", "min", "max", "round", "like", "lower")
    else:
        allowed = operation in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def run_query(sql):
    """The first rows, as text. A query is stopped after a million steps of work."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(DATABASE)
        database.set_authorizer(only_reading)
        database.set_progress_handler(lambda: True, 1_000_000)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
        rows = database.execute(sql).fetchmany(11)
    lines = [" | ".join(map(str, row))[:200] for row in rows[:10]]
    return "\n".join(lines + ["..."] * (len(rows) > 10)) or "No rows."


class Question:
    def __init__(self, text, answer):
        self.observation, self.answer = text, answer

    def step(self, action):
        tool, argument = [*action.split(maxsplit=1), "", ""][:2]
        if tool == "answer":
            right = argument.strip(" .'\"").lower() == self.answer.lower()
            return Outcome("Your answer is noted.", reward=float(right), done=True)
        if tool != "sql":
            return Outcome("Use `sql <query>` or `answer <value>`.", refused=True)
        try:
            return Outcome(run_query(argument))
        except (sqlite3.Error, ValueError) as error:
            return Outcome(f"Error: {error}", refused=True)

    def fork(self):
        return self  # queries change nothing, so there is nothing to copy


class ShopSql:
    name = "shop"
    tasks = len(QUESTIONS)
    instructions = """\
Answer the question from these tables:
customers(id, city), products(name, price), orders(id, customer, product, quantity)
Reply with `Thought: ...`, then `Action: sql <query>` or `Action: answer <value>`."""

    def start(self, task):
        question, query = QUESTIONS[task]
        return Question(question, run_query(query))

    def solve(self, task):
        _, query = QUESTIONS[task]
        return [
            Move("I will look it up.", f"sql {query}"),
            Move("The result is the answer.", f"answer {run_query(query)}"),
        ]
