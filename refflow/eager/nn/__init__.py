"""`flow.nn`."""

from refflow.eager.nn import common_types, functional, graph, init, modules, parallel, utils
from refflow.eager.nn.graph import Graph
from refflow.eager.nn.modules.module import Module
from refflow.eager.nn.parameter import Parameter
from refflow.eager.nn.modules.activation import ReLU, ReLU6, Hardsigmoid, Hardswish, Mish, SiLU, SELU, Softsign, Tanh, Sigmoid, LogSigmoid, QuickGELU, GELU, LeakyReLU, ELU, CELU, Hardshrink, Softshrink, Hardtanh, Softplus, Threshold, Softmax, LogSoftmax, GLU, PReLU
from refflow.eager.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d, SyncBatchNorm, FusedBatchNorm1d, FusedBatchNorm2d, FusedBatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from refflow.eager.nn.modules.container import Sequential, ModuleList, ModuleDict, ParameterList, ParameterDict
from refflow.eager.nn.modules.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, Unfold, Fold
from refflow.eager.nn.modules.dropout import Dropout, Dropout1d, Dropout2d, Dropout3d
from refflow.eager.nn.modules.linear import Identity, Linear, FusedMLP, Embedding, DistributedPariticalFCSample
from refflow.eager.nn.modules.loss import L1Loss, MSELoss, SmoothL1Loss, KLDivLoss, BCELoss, BCEWithLogitsLoss, NLLLoss, CrossEntropyLoss, MarginRankingLoss, TripletMarginLoss, CTCLoss, CombinedMarginLoss, CosineSimilarity, PairwiseDistance
from refflow.eager.nn.modules.normalization import LayerNorm, RMSNorm, RMSLayerNorm, GroupNorm
from refflow.eager.nn.modules.pooling import MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, MaxUnpool1d, MaxUnpool2d, MaxUnpool3d, AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d
from refflow.eager.nn.modules.quantization import Quantization, FakeQuantization, MinMaxObserver, MovingAverageMinMaxObserver, QatConv1d, QatConv2d, QatConv3d
from refflow.eager.nn.modules.rnn import RNNCellBase, RNNCell, LSTMCell, GRUCell, RNNBase, RNN, LSTM, GRU
from refflow.eager.nn.modules.spatial import ConstantPad1d, ConstantPad2d, ConstantPad3d, ZeroPad2d, ReflectionPad1d, ReflectionPad2d, ReplicationPad1d, ReplicationPad2d, Upsample, UpsamplingNearest2d, UpsamplingBilinear2d, PixelShuffle, Flatten
