"""PQN is Q(λ) without replay or a target network, with an optional ensemble of heads."""
