"""`flow.data`."""

from refflow.lazy.data.codecs import (
    BlobConf,
    ImageCodec,
    ImagePreprocessor,
    ImageResizePreprocessor,
    NormByChannelPreprocessor,
    RawCodec,
    decode_ofrecord,
    ofrecord_loader,
)
from refflow.lazy.data.corpora import load_mnist, megatron_gpt_mmap_data_loader
from refflow.lazy.data.records import (
    coco_reader,
    decode_random,
    image_decoder_random_crop_resize,
    ofrecord_bytes_decoder,
    ofrecord_image_classification_reader,
    ofrecord_image_decoder,
    ofrecord_image_decoder_random_crop,
    ofrecord_raw_decoder,
    ofrecord_reader,
)

OFRecordRawDecoder = ofrecord_raw_decoder
OFRecordBytesDecoder = ofrecord_bytes_decoder
OFRecordImageDecoder = ofrecord_image_decoder
OFRecordImageDecoderRandomCrop = ofrecord_image_decoder_random_crop
ImageDecoderRandomCropResize = image_decoder_random_crop_resize
MegatronGPTMMapDataLoader = megatron_gpt_mmap_data_loader
