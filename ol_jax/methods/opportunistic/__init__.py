"""Opportunistic Learning (Kachuee et al., ICLR 2019): P predicts, and Q values each purchase."""
