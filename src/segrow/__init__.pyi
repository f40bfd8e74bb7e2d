from .api.adoption import Adopted as Adopted, adopt as adopt
from .api.demo import demo as demo
from .api.inspection import inspect as inspect
from .api.learner import Learner as Learner
from .api.loading import evaluate as evaluate, load as load
from .api.model import Model as Model, train as train
from .api.predicting import ExportedModel as ExportedModel
from .benchmarking.series import bench as bench
from .data.readers import add_reader as add_reader
from .data.sample import Sample as Sample
from .inference.prediction import Prediction as Prediction
from .labelling.launch import label as label
from .labelling.outline import outline as outline
from .methods import add_method as add_method
from .methods.base import Component as Component
from .metrics.scores import Scores as Scores
from .report.writing import write_report as write_report
from .utils.errors import SegrowError as SegrowError
from .utils.settings import Settings as Settings
