"""Recognising integer columns that are labels, not measurements, by their names and values."""

import re

import numpy as np
import pandas as pd

_MIN_ROWS = 20
_MIN_SHUFFLED_ROWS = 100
_MIN_DISTINCT_DATES = 5

# These patterns match names that `_normalise_name` returns.
_ENTITY = (
    "subject|subj|patient|participant|respondent|person|customer|user|student|employee|animal"
    "|specimen|sample|record|case|order|invoice|account|serial|row|obs|observation|phone|household"
)
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|identifier)|id .*|index|row ?names?|row|unnamed 0|seqn|ssn|phone"
    rf"|subject|participant|respondent|(.* )?({_ENTITY}) ?(id|no|nr|num|number|key)"
)
_SEQUENCE_NAME = re.compile(rf"(.* )?({_ENTITY}|no|nr|num|number|key|seq|sequence|idx)")
_CODE_NAME = re.compile(r"(?!.*\bof\b)(.* )?code")
_POSTAL_NAME = re.compile(r"(.* )?(zip|plz|(zip|post|postal) ?code|postal|postleitzahl)( \d)?")
_YEAR_NAME = re.compile(r"year|yr|jahr|año|anno|année|annee")
_YEAR_WORD = re.compile(rf"(?<!per )\b({_YEAR_NAME.pattern}|birthyear|yob|fy|season|cohort)\b")
_DATE_WORD = re.compile(r"\b(date|datum|dob|day|month|period|timestamp|yyyymm(dd)?)\b")
_MEASUREMENT_WORD = re.compile(
    r"\b(dos(e|is|age)|age|alter|edad|rank(ing)?|position|place|score|count|size|level|time|day"
    r"|week|month|years|hour|minute|second|duration|length|height|weight|mass|depth|distance|speed"
    r"|temp(erature)?|price|cost|amount|income|salary|value|percent(ile)?|conc(entration)?"
    r"|mg|kg|ml|cm|mm)s?\b"
)


def get_label_kind(name: str, values: np.ndarray, is_zero_padded: bool) -> str | None:
    """Return what the integers `values` label, such as "a year", or None for a measurement."""
    name = _normalise_name(name)
    is_measurement = bool(_MEASUREMENT_WORD.search(name))
    if _ID_NAME.fullmatch(name):
        return "an ID"
    if not len(values):
        return None
    if _POSTAL_NAME.fullmatch(name):
        return "a postal code"
    is_in_year_range = values.min() >= 1600 and values.max() <= 2200
    is_year_name = _YEAR_WORD.search(name) and not is_measurement
    if _YEAR_NAME.fullmatch(name) or (is_year_name and is_in_year_range):
        return "a year"
    if _are_dates(name, values):
        return "a date"
    if _CODE_NAME.fullmatch(name) or (is_zero_padded and not is_measurement):
        return "a code"
    if len(values) < _MIN_ROWS:
        return None
    if values.min() in (0, 1) and np.ptp(values) == 1:
        return "a flag"
    is_sequence_name = bool(_SEQUENCE_NAME.fullmatch(name))
    is_dense = np.ptp(values) < 2 * len(values) and len(np.unique(values)) == len(values)
    if not is_dense or (is_measurement and not is_sequence_name):
        return None
    is_row_number = values[0] in range(10) and (np.diff(values) > 0).all()
    is_long = len(values) >= _MIN_SHUFFLED_ROWS or values.min() > 1000
    return "an ID" if is_sequence_name or is_row_number or is_long else None


def _normalise_name(name: str) -> str:
    """Return the words of `name` in lower case: "PatientID" and "patient_id" give "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _are_dates(name: str, values: np.ndarray) -> bool:
    """Return whether `values` have the form YYYYMMDD, YYYYMMDDhhmmss or, by name, YYYYMM."""
    if name in ("date", "datum", "timestamp"):
        return True
    has_date_name = bool(_DATE_WORD.search(name))
    if values.min() >= 1e13:
        values = values // 1e6
    elif has_date_name and values.max() < 1e6:
        values = 100 * values + 1
    if values.min() < 18000101 or values.max() > 22001231:
        return False
    distinct = np.unique(values).astype(int).astype(str)
    is_valid = pd.to_datetime(distinct, format="%Y%m%d", errors="coerce").notna().all()
    return bool(is_valid) and (has_date_name or len(distinct) >= _MIN_DISTINCT_DATES)
