"""Features, candidate selection, intervals, the forecaster and its backtest."""
