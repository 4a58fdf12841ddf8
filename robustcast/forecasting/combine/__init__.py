"""From the candidates' forecasts to one distribution, and to totals that add up."""
