import math
from collections import Counter


def score(query, texts):
    counts = [Counter(text.lower().split()) for text in texts]
    return [sum(math.log1p(each[word]) for word in query.lower().split()) / (20 + each.total()) for each in counts]
