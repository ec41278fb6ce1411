"""The ``Ridge`` learner: its public class in ``estimator``, and its fitting in ``solver``."""
