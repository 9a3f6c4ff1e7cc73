"""A script: MODEL, with a JSON list of titles as input, prints the nouns of each.

It is a process of its own because spaCy imports torch, and its model takes most of a gigabyte.
"""

import json
import sys

if __name__ == "__main__":
    import spacy

    tagger = spacy.load(sys.argv[1], exclude=["parser", "ner", "lemmatizer"])
    nouns = {
        title.text: [word.lower_ for word in title if word.pos_ in ("NOUN", "PROPN")]
        for title in tagger.pipe(json.load(sys.stdin))
    }
    json.dump(nouns, sys.stdout)
