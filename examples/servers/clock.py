"""Dates, times and time zones."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from minimal import serve


def zone(name):
    return UTC if name == "UTC" else ZoneInfo(name)


def current_time(timezone: str = "UTC"):
    """Get the current date and time in a city's time zone, such as Asia/Tokyo."""
    return f"{datetime.now(zone(timezone)):%A %Y-%m-%d %H:%M:%S %Z}"


def convert_time(time: str, source: str, target: str):
    """Convert a date and time, such as 2027-03-01 09:00, from one time zone to another."""
    return f"{datetime.fromisoformat(time).replace(tzinfo=zone(source)).astimezone(zone(target)):%Y-%m-%d %H:%M %Z}"


def days_between(start: str, end: str):
    """Count the days between two dates, written as YYYY-MM-DD."""
    return (date.fromisoformat(end) - date.fromisoformat(start)).days


serve("clock", current_time, convert_time, days_between)
