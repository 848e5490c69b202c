"""`backtest`: forecasts of data that the fit never saw, scored beside simple rivals."""
