"""The default method: a mixture chooses, plans overrule it where they pay, and predictors are pooled."""
