"""Decides when a person must be told, and sees that they are."""

from unhang.alerts.alerter import Alerter
from unhang.alerts.model import Alert, Delivery, Entry, State
from unhang.alerts.outbox import list_alerts

__all__ = ["Alert", "Alerter", "Delivery", "Entry", "State", "list_alerts"]
