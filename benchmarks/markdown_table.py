"""Tables that can be pasted into a page, printed as their rows come."""

import sys


def head(*titles):
    print(file=sys.__stdout__)
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", file=sys.__stdout__, flush=True)
