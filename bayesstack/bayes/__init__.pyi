from .default import SmoothModel as SmoothModel
from .design import Design as Design
