from .counts.detector import Detector as Detector
from .models.local import Local as Local
from .models.non_local import NonLocal as NonLocal
from .models.single_pixel import SinglePixel as SinglePixel
from .models.transmission import Transmission as Transmission
from .posterior.interface import Posterior as Posterior
from .posterior.interface import Summary as Summary
from .retrodiction import retrodict as retrodict
