"""Handing a conversation's work to a fresh context, and finding past work again."""
