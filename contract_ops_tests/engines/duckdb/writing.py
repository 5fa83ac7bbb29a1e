"""Short ways to write one column and its rules."""

from contract_ops_tests.building import check, failures, field, text


def csv(*cells):
    return text("t.csv", "n,x\n" + "".join(f'{index},"{cell}"\n' for index, cell in enumerate(cells)))


def in_csv(declared, *cells):
    return failures(check(field("n", "integer"), declared, data=csv(*cells)))


def metric(name, **more):
    return {"metric": name, **({} if any(key.startswith("must") for key in more) else {"mustBe": 0}), **more}
