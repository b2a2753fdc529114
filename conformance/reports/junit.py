"""The report as JUnit XML."""

from xml.etree import ElementTree

from conformance.reports import Report, outcome, printable
from conformance.reports.terminal import describe

_TAGS = {
    "failed": "failure",
    "crashed": "error",
    "unsupported": "skipped",
    "expected_failures": "skipped",
}


def to_junit(report: Report) -> str:
    counts = report.summary
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=printable(report.backend),
        tests=str(len(report.verdicts)),
        failures=str(counts["failed"]),
        errors=str(counts["crashed"]),
        skipped=str(counts["unsupported"] + counts["expected_failures"]),
    )
    for verdict in report.verdicts:
        name = printable(verdict.id)
        case = ElementTree.SubElement(suite, "testcase", classname=name.split("/")[0], name=name)
        if tag := _TAGS.get(outcome(verdict)):
            message = printable(verdict.faults[0].message)
            note = ElementTree.SubElement(case, tag, type=outcome(verdict), message=message)
            if verdict.is_failure:
                note.text = f"{describe(verdict)}\nrerun: {printable(report.rerun(verdict))}"
    return ElementTree.tostring(root, "unicode", xml_declaration=True)
