"""Printing figures."""


def print_header(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|")


def interval(differences, form=".4f"):
    """The mean of paired differences, with its 95% interval."""
    margin = 1.96 * differences.std() / len(differences) ** 0.5
    return f"{differences.mean():+{form}} ± {margin:{form}}"
