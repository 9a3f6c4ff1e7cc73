"""What must hold for exported rows, checked without the code that made them."""

import json

from agent_r.envs.textcraft import TextCraft


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_true_examples(rows):
    env, seen = TextCraft(), set()
    for row in rows:
        game = env.start(row["task"])
        _, opening, *messages = row["messages"]
        assert opening["content"] == game.observation
        steps = []
        for reply, shown in zip(messages[::2], [*messages[1::2], None], strict=True):
            action = reply["content"].rpartition("Action:")[2].strip()
            outcome = game.step(action)
            assert outcome.done == (shown is None)
            assert shown is None or shown["content"] == outcome.observation
            assert not (reply["loss"] and outcome.refused)
            steps.append((action, reply["loss"]))
        assert outcome.reward == row["reward"] == 1
        assert any(loss for _, loss in steps)
        assert (row["task"], *steps) not in seen
        seen.add((row["task"], *steps))
