// Command example samples three rows through a logitd server. One holds a NaN, and fails alone.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	pb "logitd/client/go/logitd/v1"
)

const columns = 128256

// tensor packs rows of logits as little-endian f32.
func tensor(rows [][]float32) *pb.Tensor {
	raw := make([]byte, 0, 4*len(rows)*columns)
	for _, row := range rows {
		for _, logit := range row {
			raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(logit))
		}
	}
	return &pb.Tensor{
		Dtype: pb.DataType_DATA_TYPE_F32,
		Shape: []int64{int64(len(rows)), columns},
		Data:  &pb.Tensor_Raw{Raw: raw},
	}
}

func sample(target string, rows [][]float32, step uint64) (*pb.SampleResponse, error) {
	connection, err := dial(target)
	if err != nil {
		return nil, err
	}
	defer connection.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return pb.NewSamplerServiceClient(connection).Sample(ctx, &pb.SampleRequest{
		Logits: tensor(rows),
		Shaping: &pb.Shaping{
			Temperature: &pb.RealParameter{Value: proto.Float32(0.7)},
			TopK:        &pb.IntegerParameter{Rows: []int64{50, 0, 1}},
			TopP:        &pb.RealParameter{Value: proto.Float32(0.9)},
		},
		// The offset is the decoding step: without it, every step would get the same noise.
		Seeding: &pb.Seeding{
			Seed:   &pb.CounterParameter{Value: proto.Uint64(1)},
			Offset: &pb.CounterParameter{Value: proto.Uint64(step)},
		},
	})
}

func main() {
	target := flag.String("target", "127.0.0.1:50051", "HOST:PORT, or dns:///NAME:PORT for all its replicas")
	flag.Parse()

	rows := [][]float32{make([]float32, columns), make([]float32, columns), make([]float32, columns)}
	rows[0][42] = 20
	rows[1][0] = float32(math.NaN())
	rows[2][7] = 1

	reply, err := sample(*target, rows, 0)
	if err != nil {
		log.Fatal(err)
	}
	// A failed row does not fail the call, so check each status before using its token.
	for row, status := range reply.Statuses {
		if status == pb.RowStatus_ROW_STATUS_OK {
			fmt.Printf("row %d: token %d\n", row, reply.TokenIds[row])
		} else {
			fmt.Printf("row %d: %v\n", row, status)
		}
	}
}
