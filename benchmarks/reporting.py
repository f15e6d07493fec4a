"""Print Markdown tables."""


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")
