from .default import SmoothModel as SmoothModel
from .design import Design as Design
from .notes import label_axes as label_axes
